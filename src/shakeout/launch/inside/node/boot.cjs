// What happens as a launched Node starts, before any of the user's code. Loaded by NODE_OPTIONS.
"use strict";
const { isMainThread } = require("worker_threads");

const settings = JSON.parse(process.env.SHAKEOUT_LAUNCH || "null");

// `npm start` and `tsx` leave the work to a Node that they start, which should keep the time.
function runsInstalledProgram() {
  try {
    return require("./frames.cjs").isInstalled(require("fs").realpathSync(process.argv[1]));
  } catch {
    return false; // `node -e`, or a script named without its ending
  }
}

if (settings && isMainThread && parseInt(process.versions.node, 10) >= 18) {
  const { ask } = require("./channel.cjs").channelTo(settings.control);
  const isFirst = (process.env.SHAKEOUT_OWNER ?? `${process.pid}`) === `${process.pid}`;
  const keepsTime = isFirst && !runsInstalledProgram();
  if (keepsTime) require("./frames.cjs").followAsyncWork();
  require("./senders.cjs").announceSenders(ask, settings.ports);
  if (keepsTime) {
    process.env.SHAKEOUT_OWNER = `${process.pid}`;
    const run = ask({ op: "hello", runtime: "node" });
    const advanceClocks = require("./clock.cjs").moveClocks(run.skipped, run.shift);
    if (run.keep_time) require("./skipping.cjs").keepTime(ask, settings.ports, advanceClocks);
  }
}
