// The baseline: an outbox relay as one would write it by hand, with care. It reads 2,000 rows,
// posts them signed, 64 entities at a time and in order within each, and then deletes them.
//
// Usage: node relay.js URL...  It exits when its standard input closes.
// With TLS_CA in its environment, each event goes by HTTPS to the port that its topic names.
const { createHmac } = require("node:crypto");
const { setTimeout: sleep } = require("node:timers/promises");
const { createSecureContext } = require("node:tls");
const { Client } = require("pg");
const { Agent, Pool } = require("undici");

const ca = process.env.TLS_CA;
const urls = (ca ? ["https://127.0.0.1/"] : process.argv.slice(2)).map((url) => new URL(url));
const pool = ca
  ? new Agent({ keepAliveTimeout: 60000, connect: { secureContext: createSecureContext({ ca }) } })
  : new Pool(urls[0].origin);

async function post(path, { uid, topic, body }) {
  for (;;) {
    const time = String(Math.floor(Date.now() / 1000));
    const signature = createHmac("sha256", "secret").update(`${uid}.${time}.${body}`).digest("base64");
    const headers = { "webhook-id": uid, "webhook-timestamp": time, "webhook-signature": `v1,${signature}` };
    const origin = ca && `https://127.0.0.1:${topic}`;
    const reply = await pool.request({ origin, path, method: "POST", headers, body }).catch(() => null);
    await reply?.body.dump();
    if (reply?.statusCode < 300) return;
    await sleep(100);
  }
}

async function deliver(rows) {
  const lanes = new Map();
  for (const row of rows) (lanes.get(row.entity) ?? lanes.set(row.entity, []).get(row.entity)).push(row);
  await Promise.all(urls.flatMap(({ pathname }) => {
    const next = lanes.values();
    return Array.from({ length: Math.min(64, lanes.size) }, async () => {
      for (const lane of next) for (const row of lane) await post(pathname, row);
    });
  }));
}

async function main() {
  const db = new Client();
  let wake = () => {};
  await db.connect();
  await db.query("LISTEN queue; SET synchronous_commit = off");
  db.on("notification", () => wake());
  console.log("ready");
  for (;;) {
    const woken = new Promise((resolve) => (wake = resolve));
    const { rows } = await db.query(`SELECT id, uid, topic, entity, json_build_object('id', uid, 'type', topic, 'timestamp', at,
      'entity', entity, 'data', payload)::text AS body FROM (SELECT * FROM queue ORDER BY id LIMIT 2000) q`);
    if (rows.length === 0) {
      await woken;
      continue;
    }
    await deliver(rows);
    await db.query("DELETE FROM queue WHERE id = ANY($1)", [rows.map((row) => row.id)]);
  }
}

main();
process.stdin.on("end", () => process.exit()).resume();
