// Runs a WASI program with Node.js 20 or later: node run.mjs PROGRAM.wasm ARGUMENTS...
// The program can reach the current folder, and the folder of each path among its arguments.
import { existsSync, readFileSync } from "node:fs";
import { dirname } from "node:path";
import { WASI } from "node:wasi";

const args = process.argv.slice(2);
const folders = [".", ...args.slice(1).map(dirname)].filter(existsSync);
const preopens = Object.fromEntries(folders.map((folder) => [folder, folder]));
const wasi = new WASI({ version: "preview1", args, preopens, returnOnExit: true });
const { instance } = await WebAssembly.instantiate(readFileSync(args[0]), wasi.getImportObject());
process.exitCode = wasi.start(instance);
