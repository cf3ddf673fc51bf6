import * as fs from "node:fs";
import * as os from "node:os";
import * as path from "node:path";

/** What `tensordbg install-extension` noted. Both are absent when the .vsix was installed by hand. */
export interface Installation {
  /** The interpreter that has tensordbg. */
  server?: string;
  /** The same one, if it has a framework too. */
  python?: string;
}

export function readInstallation(extensionPath: string): Installation {
  const file = path.join(extensionPath, "installed.json");
  const noted = (fs.existsSync(file) ? JSON.parse(fs.readFileSync(file, "utf8")) : {}) as Installation;
  // That environment may have been deleted since.
  return noted.server && fs.existsSync(noted.server) ? noted : {};
}

/** VS Code expands nothing in a setting, and its own working directory is not the workspace's folder. */
export function expanded(setting: string, folder = "."): string {
  const command = setting.replace(/^~(?=[/\\])/, () => os.homedir()).replace("${workspaceFolder}", () => folder);
  return path.basename(command) === command ? command : path.resolve(folder, command);
}
