// The line to Shakeout. It blocks, so none of the agent's code runs between question and answer.
"use strict";
const { readSync, writeSync } = require("fs");
const net = require("net");

const { connect } = net.Socket.prototype; // as it is before the guard wraps it

function uninterrupted(call) {
  for (;;) {
    try {
      return call();
    } catch (error) {
      if (error.code !== "EINTR") throw error;
    }
  }
}

exports.channelTo = (path) => {
  const buffer = Buffer.alloc(4096);
  let socket;

  function ask(message) {
    if (!socket) {
      // A Unix socket connects at once. Paused, Node itself never reads from it.
      socket = connect.call(new net.Socket().pause(), path).unref();
      socket.on("error", () => {})._handle.setBlocking(true);
    }
    const { fd } = socket._handle;
    let unsent = Buffer.from(`${JSON.stringify(message)}\n`);
    while (unsent.length) unsent = unsent.subarray(uninterrupted(() => writeSync(fd, unsent)));
    let answer = "";
    while (!answer.endsWith("\n")) {
      const length = uninterrupted(() => readSync(fd, buffer));
      if (!length) throw new Error("Shakeout has gone");
      answer += buffer.latin1Slice(0, length);
    }
    return JSON.parse(answer);
  }

  return { ask };
};
