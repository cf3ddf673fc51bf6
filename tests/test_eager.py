import pytest

pytestmark = pytest.mark.both_pythons


def test_a_hand_written_step(debug, write):
    """With no optimizer, a run ends where the next tape begins."""
    script = write("""
        import tensorflow as tf

        w = tf.Variable([1.0, 2.0])
        for step in range(3):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(w * w, name="loss")
            w.assign_sub(0.25 * tape.gradient(loss, w))
            print(float(loss * 100))  # @print
    """)
    d = debug(script, nodes=[{"name": "loss", "condition": "run == 2"}])
    assert (d.stop()["name"], d.text("step"), d.text("out")) == ("loss (Sum) f32[]", "1", "f32[] 1.25")
    d.break_on_lines({"line": "print", "condition": "out > 0"})
    assert (d.go()["line"], d.text("out"), d.text("run")) == (script.line("print"), "f32[] 125.0", "2")
    d.break_on_lines()
    assert (d.go("stepOut")["name"], d.text("step")) == ("<module>", "2")
    d.finish()


@pytest.mark.xdist_group("tensorflow")
def test_loose_ops_and_threads(d):
    script = d.write_script("""
        import threading
        import tensorflow as tf

        def twice(value):
            return value * 2  # @twice

        x = tf.constant([1, 2])
        y = twice(x + 1)  # @user
        z = y - 1  # @ops
        total = 0  # @next
        for i in range(2):
            z = z * 3  # @loop
        worker = threading.Thread(target=lambda: tf.negative(z, name="negated"))
        worker.start()
        worker.join()
    """)
    d.start(script, "user", "ops", {"line": "loop", "condition": "$out.size"}, nodes=["negated"])
    main = d.stop() and d.stopped["threadId"]
    d.go("stepIn")
    assert d.where == ("twice", script.line("twice"))
    d.go()
    assert d.go("stepIn")["name"] == "Sub (Sub) i32[2]"
    d.go("stepOut")
    assert (d.where, d.text("z")) == (("<module>", script.line("next")), "i32[2] [3, 5]")
    assert [d.go() and d.text("z") for _ in range(2)] == ["i32[2] [9, 15]", "i32[2] [27, 45]"]
    d.go()
    assert d.stopped["threadId"] != main
    assert d.text("out") == "i32[2] [-27, -45]"
    d.finish()
