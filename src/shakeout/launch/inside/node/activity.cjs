// What the process is doing, or waiting for. Anything unknown counts as work.
"use strict";
const { AsyncResource, asyncWrapProviders, createHook, executionAsyncResource } = require("async_hooks");
const { closeSync, openSync, readSync, readdirSync } = require("fs");
const net = require("net");

const SCHEDULED = new Set(["PROMISE", "Timeout", "Immediate", "TickObject", "Microtask"]);
const stat = Buffer.alloc(128);

// The pool's work for crypto, zlib and WebAssembly shows nowhere else.
function otherThreadIsWorking() {
  for (const task of readdirSync("/proc/self/task")) {
    if (Number(task) === process.pid) continue;
    let file;
    try {
      file = openSync(`/proc/self/task/${task}/stat`);
      const line = stat.latin1Slice(0, readSync(file, stat));
      if ("RD".includes(line[line.lastIndexOf(")") + 2])) return true;
    } catch {
      return true; // it has just ended, perhaps with a result
    } finally {
      if (file !== undefined) closeSync(file);
    }
  }
  return false;
}

exports.watchActivity = (shakeoutPorts) => {
  const own = new WeakSet();
  const addonWork = new Set(); // async ids that have yet to call back
  const workers = [];
  let callbacks = 0;
  let poolWasUsed = true;

  createHook({
    init(id, type, _trigger, resource) {
      if (type === "WORKER") workers.push(resource);
      const isKnown = SCHEDULED.has(type) || type in asyncWrapProviders;
      if (!isKnown && !(resource instanceof AsyncResource)) addonWork.add(id);
    },
    before(id) {
      addonWork.delete(id);
      if (own.has(executionAsyncResource())) return;
      callbacks += 1;
      poolWasUsed = true;
    },
  }).enable();

  function isWorking() {
    if (process._getActiveRequests().length) return true;
    // Only a callback hands out work, so one look at resting threads holds until the next.
    poolWasUsed &&= process.platform === "linux" && otherThreadIsWorking();
    return poolWasUsed;
  }

  return {
    ignore: (resource) => own.add(resource),
    callbacks: () => callbacks,
    // Null while it works. `ports` are its connections to Shakeout, `serves` tells that it listens
    // or answers, and `elsewhere` that it may be waiting for something that runs on real time.
    waits() {
      const found = { ports: [], serves: false, elsewhere: addonWork.size > 0 };
      found.elsewhere ||= workers.some((each) => each.hasRef?.());
      for (const handle of process._getActiveHandles()) {
        const isSocket = handle instanceof net.Socket;
        if (isSocket && (handle.connecting || handle.writableLength)) return null;
        if (handle instanceof net.Server || (isSocket && handle.server)) found.serves = true;
        else if (isSocket && shakeoutPorts.includes(handle.remotePort)) found.ports.push(handle.localPort);
        else if (!handle._isStdio) found.elsewhere = true;
      }
      return isWorking() ? null : found;
    },
  };
};
