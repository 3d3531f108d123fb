// An unreliable webhook receiver that is quick enough for millions of events.
//
// Usage: node receiver.js SEED LOG KEY CERTIFICATE
//
// It listens on loopback, and prints its ports for HTTP, HTTPS and HTTP/2, and then the three that
// lead to them through network.js.  The path of a URL names the subscriber.  LOG gets a row of the
// table "arrival" for each event of each request.  Each line of its standard input is a command for
// the network, and it ends when that input does.
'use strict';

const crypto = require('crypto');
const fs = require('fs');
const http = require('http');
const http2 = require('http2');
const https = require('https');
const { performance } = require('perf_hooks');
const readline = require('readline');

const network = require('./network');

const [seed, logPath, key, cert] = process.argv.slice(2);

// Enough refusals to use up any max_attempts that the run sets.
const POISON_REFUSALS = 6;
const ONE_POISON_IN = 2000;
const OUTAGE_EVERY_MS = 20000;
const HANG_MS = 4000;
const AWAITED_ENTITY = 'lone'; // the test watches the log for it
const RESET = http2.constants.NGHTTP2_INTERNAL_ERROR;

let state = crypto.createHash('md5').update(seed).digest().readInt32LE() | 1;
function random() {
	state ^= state << 13;
	state ^= state >>> 17;
	state ^= state << 5;
	return (state >>> 0) / 2 ** 32;
}

// Microseconds since 1970, but never the same twice, so that they order all that happens here.
let lastTick = 0;
function tick() {
	lastTick = Math.max(lastTick + 1, Math.floor((performance.timeOrigin + performance.now()) * 1e3));
	return lastTick;
}

const log = fs.openSync(logPath, 'a');
let unwritten = '';
function flush() {
	fs.writeFileSync(log, unwritten);
	unwritten = '';
}

// FNV-1a
function hash(text) {
	let result = 0x811c9dc5;
	for (let i = 0; i < text.length; i++) result = Math.imul(result ^ text.charCodeAt(i), 0x1000193);
	return result;
}

// The turn and the note of an event, which a captured change has in its row.
function facts(data) {
	return data.new ?? (data.old ? { ...data.old, turn: data.old.turn + 1 } : data);
}

const refusals = new Map();
function isPoison(subscriber, event) {
	if (facts(event.data).turn % ONE_POISON_IN !== 0) return false;
	const name = subscriber + event.id;
	refusals.set(name, (refusals.get(name) || 0) + 1);
	return refusals.get(name) <= POISON_REFUSALS;
}

const outages = new Map();
function outageStatus(subscriber) {
	const now = performance.now();
	let outage = outages.get(subscriber);
	if (!outage || now > outage.until) {
		const from = now + 2 * OUTAGE_EVERY_MS * random();
		const status = [410, 429, 500, 502, 503][Math.floor(5 * random())];
		outages.set(subscriber, (outage = { from, until: from + 500 * random(), status }));
	}
	return now >= outage.from && outage.status;
}

// The status 0 resets the connection.  A bare 429 has no Retry-After.
function chooseReply(subscriber, events, request) {
	if (subscriber.startsWith('remote')) return { status: network.status(subscriber, request), bare: true };

	const outage = outageStatus(subscriber);
	if (outage) return { status: outage };
	if (events.filter((event) => isPoison(subscriber, event)).length) return { status: 422 };

	const luck = random();
	if (luck < 0.00005) return { status: 0, delay: HANG_MS };
	if (luck < 0.002) return { status: 0 };
	if (luck < 0.01) return { status: 500 };
	if (luck < 0.02) return { status: 200, delay: 50 * random() };
	return { status: 200 };
}

function receive(request, response, body) {
	const arrived = tick();
	const subscriber = request.url.slice(1);
	const events = [JSON.parse(body)].flat();
	const { status, delay, bare } = chooseReply(subscriber, events, request);

	// The checker counts a refusal from the arrival, since a timeout may come before the reply.
	function record(accepted) {
		events.forEach(({ id, type, timestamp, entity, sequence, data, tenant }, place) => {
			const content = hash(JSON.stringify([type, timestamp, entity, sequence, data]));
			const { turn, note } = facts(data);
			unwritten += `${subscriber}\t${arrived}\t${place}\t${accepted}\t${id}\t${type}\t` +
				`${entity || '\\N'}\t${sequence}\t${turn}\t${note.length}\t${content}\t${tenant || '\\N'}\n`;
		});
		if (unwritten.length > 60000 || events.some(({ entity }) => entity === AWAITED_ENTITY)) flush();
	}

	function reply() {
		if (status === 200) record(tick());
		if (status === 0) return request.stream ? request.stream.close(RESET) : request.socket.destroy();
		response.writeHead(status, { 'content-length': 0, ...(status === 429 && !bare && { 'retry-after': 1 }) });
		response.end();
	}

	if (status !== 200) record('\\N');
	if (delay) setTimeout(reply, delay);
	else reply();
}

function serve(request, response) {
	if (request.stream) request.stream.on('error', () => {});
	if (request.method === 'HEAD') return response.writeHead(outageStatus(request.url.slice(1)) || 405).end();

	const parts = [];
	request.on('data', (part) => parts.push(part));
	request.on('end', () => request.aborted || receive(request, response, Buffer.concat(parts)));
}

const servers = [
	http.createServer(serve),
	https.createServer({ key, cert }, serve),
	http2.createSecureServer({ key, cert }, serve),
];
const listening = servers.map((server) => new Promise((resolve) =>
	server.listen(0, '127.0.0.1', 4096, () => resolve(server.address().port))));
Promise.all(listening).then(async (ports) =>
	console.log(...ports.concat(await Promise.all(ports.map(network.listen))).map(String)));

const commands = readline.createInterface({ input: process.stdin });
commands.on('line', (line) => console.log(network.obey(line)));
commands.on('close', () => {
	flush();
	process.exit();
});
