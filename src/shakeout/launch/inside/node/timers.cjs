// Every timer of the process, and a way to bring them all nearer.
//
// `setTimeout`, `timers/promises`, `AbortSignal.timeout` and socket timeouts all make one kind of
// object, and Node stamps its `_idleStart` whenever it is armed. They stay Node's own timers.
"use strict";

const START = Symbol("start");

exports.watchTimers = () => {
  const armed = new Map(); // when each is due, in the event loop's milliseconds
  const probe = setTimeout(() => {}, 2 ** 31 - 1).unref();
  const ignored = new WeakSet();

  Object.defineProperty(Object.getPrototypeOf(probe), "_idleStart", {
    get() {
      return this[START];
    },
    set(start) {
      this[START] = start;
      armed.delete(this); // so that those due together stay in the order of their arming
      if (start !== null && !ignored.has(this)) armed.set(this, start + Math.trunc(this._idleTimeout));
    },
  });

  function pending() {
    for (const timer of armed.keys()) {
      if (timer._destroyed || timer._idleTimeout < 0) armed.delete(timer);
    }
    return [...armed].sort(([, one], [, other]) => one - other);
  }

  const loopTime = () => probe.refresh()._idleStart;

  return {
    ignore(timer) {
      ignored.add(timer);
      armed.delete(timer);
    },
    keepProcessAlive: () => pending().some(([timer]) => timer.hasRef()),
    // In milliseconds, or null if there is none.
    untilNext() {
      const [next] = pending();
      return next ? next[1] - loopTime() : null;
    },
    advance(milliseconds) {
      const now = loopTime();
      for (const [timer, due] of pending()) {
        const whole = timer._idleTimeout; // which a later `refresh` starts from again
        timer._idleTimeout = Math.max(0, due - milliseconds - now);
        timer.refresh();
        timer._idleTimeout = whole;
        armed.set(timer, due - milliseconds);
      }
    },
  };
};
