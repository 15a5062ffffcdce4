// The lines of the user's own code behind whatever is happening now.
//
// An SDK sends its request several promises away from the user's call. So each piece of async work
// keeps the stack that it was made on, which is read only if a request follows from it.
"use strict";
const { createHook, executionAsyncId, executionAsyncResource } = require("async_hooks");
const { findSourceMap } = require("module");
const path = require("path");
const { fileURLToPath } = require("url");

const MOST = 12;
const STACK_DEPTH = 24;
const REQUEST_STACK_DEPTH = 80; // `fetch` alone is nearly 30 calls deep
const LONGEST_CHAIN = 2000; // of unread stacks, which keep each other in memory
const INSTALLED = /.*\/(?:node_modules|share\/nodejs|\.yarn|corepack)\/((?:@[^/]+\/)?[^/]+)/;
const OURS = path.dirname(__dirname) + path.sep;
const TRAIL = Symbol("trail");

function withErrorSetting(name, value, work) {
  const usual = Error[name];
  Reflect.set(Error, name, value);
  try {
    return work();
  } finally {
    Reflect.set(Error, name, usual);
  }
}

const newError = () => new Error();

function trailHere(depth = STACK_DEPTH) {
  const earlier = executionAsyncResource()[TRAIL];
  if (earlier?.length > LONGEST_CHAIN) framesOn(earlier);
  const error = withErrorSetting("stackTraceLimit", depth, newError);
  return { error, earlier, length: (earlier?.length ?? 0) + 1, frames: null };
}

// The file and line before TypeScript was compiled, if Node was told to keep source maps, as by tsx.
function asWritten(site, file) {
  const line = site.getLineNumber() ?? 0;
  const entry = findSourceMap(site.getFileName())?.findEntry(line - 1, site.getColumnNumber() - 1);
  const source = entry?.originalSource ?? "";
  const written = source.startsWith("file:///") ? fileURLToPath(source) : source;
  return path.isAbsolute(written) ? [written, entry.originalLine + 1] : [file, line];
}

// Innermost first, each as file, line, function, and the library that it calls.
function usersFrames(error) {
  const sites = withErrorSetting("prepareStackTrace", (_, all) => all, () => error.stack);
  const found = [];
  let library = "";
  for (const site of Array.isArray(sites) ? sites : []) {
    const name = site.getFileName() ?? "";
    const file = name.startsWith("file:") ? fileURLToPath(name) : name;
    const installed = INSTALLED.exec(file);
    if (!path.isAbsolute(file) || file.startsWith(OURS)) continue;
    if (!installed) found.push([...asWritten(site, file), site.getFunctionName() || "<anonymous>", library]);
    library = installed ? installed[1] : "";
  }
  return found.slice(0, MOST);
}

function framesOn(trail) {
  const passed = [];
  let frames = [];
  for (let each = trail; each && !frames.length; each = each.earlier) {
    frames = each.frames ?? usersFrames(each.error);
    passed.push(each);
  }
  for (const each of passed) Object.assign(each, { frames, error: null, earlier: null, length: 0 });
  return frames;
}

exports.isInstalled = (file) => INSTALLED.test(file);
exports.framesHere = () => framesOn(trailHere(REQUEST_STACK_DEPTH));
exports.followAsyncWork = () => {
  createHook({
    init(_id, type, trigger, resource) {
      // Most promises only continue another, and taking a stack for each would cost too much.
      const continues = type === "PROMISE" && trigger !== executionAsyncId();
      const value = continues ? executionAsyncResource()[TRAIL] : trailHere();
      Reflect.defineProperty(resource, TRAIL, { value, configurable: true });
    },
  }).enable();
};
