// Tells Shakeout which of the user's lines is about to send it a request.
"use strict";
const { subscribe } = require("diagnostics_channel");
const { ClientRequest } = require("http");
const { framesHere } = require("./frames.cjs");

exports.announceSenders = (ask, shakeoutPorts) => {
  const senders = new WeakMap(); // frames, by request

  function announce(request, socket) {
    if (socket.connecting) {
      socket.prependOnceListener("connect", () => announce(request, socket));
    } else if (shakeoutPorts.includes(socket.remotePort)) {
      const frames = senders.get(request) ?? [];
      ask({ op: "action", about: "sender", port: socket.localPort, frames });
    }
  }

  subscribe?.("undici:request:create", ({ request }) => senders.set(request, framesHere()));
  subscribe?.("undici:client:sendHeaders", ({ request, socket }) => announce(request, socket));

  for (const name of ["write", "end"]) {
    const send = ClientRequest.prototype[name];
    ClientRequest.prototype[name] = function (...args) {
      if (!senders.has(this)) {
        senders.set(this, framesHere());
        if (this.socket) announce(this, this.socket);
        else this.prependOnceListener("socket", (socket) => announce(this, socket));
      }
      return send.apply(this, args);
    };
  }
};
