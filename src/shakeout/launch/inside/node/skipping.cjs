// Deciding when time may jump: only while the event loop has nothing to do, and Shakeout owes the
// process nothing but replies that it is holding. A jump ends at the very next timer, because
// undici measures its timeouts by counting ticks.
"use strict";
const { watchActivity } = require("./activity.cjs");
const { watchTimers } = require("./timers.cjs");

const FIRST_PAUSE = 2;
const LONGEST_PAUSE = 20;
// A process that may be waiting for something else is called idle only after this long a silence.
const SILENCE = 100;
const { setImmediate, setTimeout } = globalThis; // a test runner may replace them

exports.keepTime = (ask, shakeoutPorts, advanceClocks) => {
  const [timers, activity] = [watchTimers(), watchActivity(shakeoutPorts)];
  let [pause, silence, seen] = [FIRST_PAUSE, 0, 0];

  function lookLater() {
    const callbacks = activity.callbacks();
    const isSilent = callbacks === seen;
    [seen, silence] = [callbacks, isSilent ? silence + pause : 0];
    pause = isSilent ? Math.min(2 * pause, LONGEST_PAUSE) : FIRST_PAUSE;
    const timer = setTimeout(look, pause).unref();
    timers.ignore(timer);
    activity.ignore(timer);
  }

  // Two turns, so that the loop has polled its sockets in between wherever it is now.
  function afterPolling(next) {
    activity.ignore(setImmediate(() => activity.ignore(setImmediate(next))));
  }

  function secondsToNextTimer() {
    const milliseconds = timers.untilNext();
    return milliseconds === null ? null : milliseconds / 1000;
  }

  function ifStillIdle(next) {
    const callbacks = activity.callbacks();
    afterPolling(() => {
      const timer = secondsToNextTimer();
      if (activity.callbacks() !== callbacks || (timer !== null && timer <= 0)) lookLater();
      else next(timer);
    });
  }

  function look() {
    const waits = activity.waits();
    // Otherwise it is about to exit, and its other timers would never have fired.
    const stays = waits && (waits.ports.length || waits.serves || timers.keepProcessAlive());
    if (waits?.elsewhere ? silence < SILENCE : !stays) return lookLater();
    ifStillIdle((timer) => {
      const child_seen = waits.elsewhere ? 0 : null;
      const { quiet, signal } = ask({ op: "idle", ports: waits.ports, timer, child_seen });
      if (signal) process.kill(process.pid, signal);
      // Shakeout may have answered a request just before it found itself with nothing to do.
      if (quiet && !signal && !waits.elsewhere) ifStillIdle(skip);
      else lookLater();
    });
  }

  function skip(timer) {
    const milliseconds = Math.round(ask({ op: "skip", timer }).skipped * 1000);
    if (!milliseconds) return lookLater();
    advanceClocks(milliseconds);
    timers.advance(milliseconds);
    afterPolling(look);
  }

  lookLater();
};
