// Usage: node provider.js PORT CERT KEY. Any name signs in, and is in the group `shop-devs`.
// Each start has a new signing key.

import { generateKeyPairSync, randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import Provider from "oidc-provider";

const [port, cert, key] = process.argv.slice(2);
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

/** @type {import("oidc-provider").Configuration} */
const configuration = {
  clients: [
    {
      client_id: "kubectl",
      client_secret: "test",
      grant_types: ["authorization_code", "refresh_token"],
      redirect_uris: ["https://127.0.0.1:1/done"],
    },
  ],
  jwks: { keys: [{ ...privateKey.export({ format: "jwk" }), kid: randomUUID() }] },
  claims: { openid: ["sub", "groups"] },
  conformIdTokenClaims: false,
  issueRefreshToken: () => true,
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, groups: ["shop-devs"] }) }),
};

const provider = new Provider(`https://127.0.0.1:${port}`, configuration);
const tls = { cert: readFileSync(cert), key: readFileSync(key) };
createServer(tls, provider.callback()).listen(Number(port), "127.0.0.1", () => console.log("serving"));
