// The agent's clocks: real time plus whatever was skipped.
"use strict";

// Both are in seconds, and `shift` moves the date only. Returns a function that skips further.
exports.moveClocks = (skippedSoFar, shift) => {
  let skipped = skippedSoFar * 1000;
  const [RealDate, realNow] = [Date, Date.now];
  const now = () => Math.floor(realNow() + skipped + shift * 1000);
  RealDate.now = now;
  // A proxy and not a subclass, so that dates made by Node itself are still `instanceof Date`.
  globalThis.Date = RealDate.prototype.constructor = new Proxy(RealDate, {
    construct: (kind, args, target) => Reflect.construct(kind, args.length ? args : [now()], target),
    apply: () => new RealDate(now()).toString(),
  });

  const sinceStart = performance.now.bind(performance);
  performance.now = () => sinceStart() + skipped;
  const { uptime, hrtime } = process;
  process.uptime = () => uptime() + skipped / 1000;
  const nanoseconds = () => hrtime.bigint() + BigInt(Math.round(skipped * 1e6));
  process.hrtime = ([seconds, rest] = [0, 0]) => {
    const passed = nanoseconds() - BigInt(seconds) * 1_000_000_000n - BigInt(rest);
    return [Number(passed / 1_000_000_000n), Number(passed % 1_000_000_000n)];
  };
  process.hrtime.bigint = nanoseconds;

  return (milliseconds) => {
    skipped += milliseconds;
  };
};
