// The network between the relay and receiver.js, with faults on command.
//
// Each port is served on two loopback addresses, between which the test moves a name.  A connection
// goes on to the receiver from the address at which it came in, so the receiver knows which it was.
'use strict';

const net = require('net');
const { performance } = require('perf_hooks');

const ADDRESSES = ['127.0.0.1', '127.0.0.2'];
const links = new Set();
const buckets = new Map();
const ignore = () => {};

let faults = {};
let counts = { accepted: 0, rejected: 0 };

// Timers of different lengths may fire out of order, so each piece waits for the one before.
function forward(link, from, to) {
	let queue = Promise.resolve();
	function later(action) {
		const delay = faults.delay && new Promise((resolve) => setTimeout(resolve, faults.delay));
		queue = queue.then(() => delay).then(() => link.silent || action());
	}
	from.on('error', ignore);
	from.on('data', (data) => later(() => to.write(data)));
	from.on('close', () => later(() => to.end()));
}

function accept(client, port) {
	const server = net.connect({ host: ADDRESSES[0], port, localAddress: client.localAddress, noDelay: true });
	const link = { client, server, silent: faults.blackout };

	links.add(link);
	client.on('close', () => links.delete(link) && link.silent && server.destroy());
	forward(link, client, server);
	forward(link, server, client);
}

// Gives a port that leads to this one.
async function listen(port) {
	const bind = (host, wanted) => new Promise((resolve, reject) => {
		const server = net.createServer({ noDelay: true }, (client) => accept(client, port));
		server.on('error', reject).listen(wanted, host, 4096, () => resolve(server.address().port));
	});
	const chosen = await bind(ADDRESSES[0], 0);

	// Another program may have that port on the second address, and some systems have only the first.
	return bind(ADDRESSES[1], chosen).catch((error) => error.code === 'EADDRINUSE' ? listen(port) : chosen);
}

function takeToken(subscriber) {
	const now = performance.now();
	const { tokens, at } = buckets.get(subscriber) || { tokens: Infinity, at: now };
	const left = Math.min(faults.rate / 4, tokens + faults.rate * (now - at) / 1000);

	buckets.set(subscriber, { tokens: left >= 1 ? left - 1 : left, at: now });
	return left >= 1;
}

// The status for a request that came through here.
function status(subscriber, request) {
	const address = request.socket.remoteAddress;

	if (address === faults.abandoned) return 503;
	if (faults.rate && !takeToken(subscriber)) {
		counts.rejected++;
		return 429;
	}
	counts.accepted++;
	counts[address] = (counts[address] || 0) + 1;
	return 200;
}

function eachLink(action) {
	const count = links.size;
	links.forEach(action);
	return count;
}

const COMMANDS = {
	silence: () => eachLink((link) => (link.silent = true)),
	close: () => eachLink((link) => (link.silent = true) && link.client.destroy()),
	reset: () => eachLink(({ client }) => client.writable && client.resetAndDestroy()),
	set: (name, value) => (faults[name] = Number(value) || value),
	heal: () => (faults = {}),

	// Since it was last asked: requests accepted, at each address and in all, and rejected with 429.
	count() {
		const result = counts;
		counts = { accepted: 0, rejected: 0 };
		return result;
	},
};

function obey(line) {
	const [command, ...words] = line.split(' ');
	return JSON.stringify([COMMANDS[command](...words)]);
}

module.exports = { listen, obey, status };
