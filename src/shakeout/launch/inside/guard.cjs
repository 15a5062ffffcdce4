// The connection guard for Node, whose `fetch` ignores proxy variables. Loaded by NODE_OPTIONS.
"use strict";
const net = require("net");

const settings = JSON.parse(process.env.SHAKEOUT_LAUNCH || "null");
const LOOPBACK = ["localhost", "127.0.0.1", "::1", "0.0.0.0"];

function isAllowed(host, port) {
  const same = (other) => other === host || (LOOPBACK.includes(other) && LOOPBACK.includes(host));
  return settings.allow.some(([h, p]) => same(h) && (p === null || p === port));
}

// Which of Shakeout's ports takes this connection, if any does.
function divertedTo(host, port) {
  const { by_host: byHost, by_port: byPort, other } = settings.diversion;
  const name = LOOPBACK.includes(host) ? "localhost" : host;
  const declared = [name, `${name}:${port}`].find((each) => Object.hasOwn(byHost, each));
  if (!declared && isAllowed(host, port)) return null;
  return (Object.hasOwn(byPort, port) ? byPort[port] : other) ?? byHost[declared];
}

if (settings) {
  const { connect } = net.Socket.prototype;
  const { listen } = net.Server.prototype;

  net.Server.prototype.listen = function (...args) {
    this.prependOnceListener("listening", () => {
      settings.allow.push(["localhost", this.address().port]);
    });
    return listen.apply(this, args);
  };

  net.Socket.prototype.connect = function (...args) {
    const [first, second] = Array.isArray(args[0]) ? args[0] : args;
    const options = typeof first === "object" ? first : { port: first, host: second };
    const host = typeof options.host === "string" ? options.host.toLowerCase() : "localhost";
    const port = Number(options.port);
    if (options.path || Number.isNaN(port)) return connect.apply(this, args);
    const address = host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`;
    const report = (op) => {
      const line = connect.call(new net.Socket(), settings.control).on("error", () => {});
      return line.end(JSON.stringify({ op, address }) + "\n").resume();
    };
    const ours = divertedTo(host, port);
    if (ours) {
      report("diverted");
      const listener = [args, args[0]].flat().find((each) => typeof each === "function");
      return connect.call(this, { ...options, host: "127.0.0.1", port: ours }, listener);
    }
    if (isAllowed(host, port)) return connect.apply(this, args);
    const error = new Error(`Shakeout refused a connection to ${address}`);
    error.code = "ECONNREFUSED";
    // The caller hears of the failure only after the report, so it cannot exit first.
    this.connecting = true;
    report("refused").on("close", () => this.destroy(error));
    return this;
  };
}
