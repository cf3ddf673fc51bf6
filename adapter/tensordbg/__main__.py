from tensordbg.cli import app

app(prog_name="tensordbg")
