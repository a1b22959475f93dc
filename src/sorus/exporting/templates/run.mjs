// Runs a WASI program with Node.js 20 or later:
//
//     clang --target=wasm32-wasi -Wl,--stack-first,-z,stack-size=1048576 main.c NAME.o -o demo.wasm
//     node run.mjs demo.wasm NAME.weights IN.npy... OUT.npy...
//
// The program is given the current folder, and the folder of each path among its arguments.
import { existsSync, readFileSync } from "node:fs";
import { dirname } from "node:path";
import { setFlagsFromString } from "node:v8";
import { WASI } from "node:wasi";

// With its fast calls into WASI, Node.js 20 crashes once a program has taken much memory.
setFlagsFromString("--no-turbo-fast-api-calls");

const args = process.argv.slice(2);
if (args.length === 0) {
  console.error("usage: node run.mjs PROGRAM.wasm ARGUMENT...");
  process.exit(2);
}
const folders = [".", ...args.slice(1).map(dirname)].filter(existsSync);
const preopens = Object.fromEntries(folders.map((folder) => [folder, folder]));
const wasi = new WASI({ version: "preview1", args, preopens, returnOnExit: true });
const { instance } = await WebAssembly.instantiate(readFileSync(args[0]), wasi.getImportObject());
process.exitCode = wasi.start(instance);
