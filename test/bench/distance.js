// Forwards TCP to a port on loopback, with half of a round trip's delay in each direction.
//
// Usage: node distance.js PORT MILLISECONDS.  It prints its own port, and exits when its standard
// input closes.
const net = require("node:net");

const [port, roundTrip] = process.argv.slice(2).map(Number);

function forward(from, to) {
  from.on("data", (data) => setTimeout(() => to.write(data), roundTrip / 2));
  from.on("close", () => setTimeout(() => to.end(), roundTrip / 2));
  from.on("error", () => {});
}

const server = net.createServer({ noDelay: true }, (near) => {
  const far = net.connect({ host: "127.0.0.1", port, noDelay: true });
  forward(near, far);
  forward(far, near);
});
server.listen({ host: "127.0.0.1", port: 0, backlog: 4096 }, () => console.log(server.address().port));
process.stdin.on("end", () => process.exit()).resume();
