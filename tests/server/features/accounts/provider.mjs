// A real OpenID Connect provider on loopback: node provider.mjs PACKAGE_FOLDER PORT REDIRECT_URI…
// Its login form takes the account's claims, as in `sub=1&email=a@example.com`.
// POST /control with JSON changes an account's `claims` (null removes it), or makes the paths in `down` fail.
import { text } from "node:stream/consumers";
import { pathToFileURL } from "node:url";

const [folder, port, ...redirect_uris] = process.argv.slice(2);
const { default: Provider } = await import(pathToFileURL(`${folder}/lib/index.js`));

const page = (action) =>
  `<!doctype html><title>Provider</title><form method="post" action="${action}">` +
  `<input name="login" aria-label="Login"><button>Continue</button></form>`;
const accounts = new Map();
const refreshes = {};
let down = [];
const grant_types = ["authorization_code", "refresh_token"];

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [
    { client_id: "askonce", client_secret: "provider-secret", redirect_uris, grant_types },
    { client_id: "public", token_endpoint_auth_method: "none", redirect_uris },
  ],
  pkce: { required: () => true },
  claims: { email: ["email", "email_verified"], profile: ["name", "groups"] },
  issueRefreshToken: (_, client, code) => client.grantTypeAllowed("refresh_token") && !accounts.get(code.accountId).online,
  expiresWithSession: () => false,
  rotateRefreshToken: true, // A second use of one ends the whole grant.
  cookies: { keys: ["for tests only"] },
  features: { devInteractions: { enabled: false } },
  findAccount: (_, sub) => accounts.get(sub) && { accountId: sub, claims: () => accounts.get(sub) },
});

provider.on("grant.success", ({ oidc }) => {
  const sub = oidc.account.accountId;
  if (oidc.params.grant_type === "refresh_token") refreshes[sub] = (refreshes[sub] ?? 0) + 1;
});

provider.use(async (ctx, next) => {
  if (down.includes(ctx.path)) return void (ctx.status = 503);
  if (ctx.path !== "/control") return next();
  const asked = JSON.parse(await text(ctx.req));
  down = asked.down ?? down;
  if ("claims" in asked) accounts.set(asked.sub, asked.claims && { ...accounts.get(asked.sub), ...asked.claims });
  ctx.body = refreshes;
});

provider.use(async (ctx, next) => {
  if (!ctx.path.startsWith("/interaction/")) return next();
  if (ctx.method === "GET") {
    ctx.body = page(ctx.path);
    return;
  }
  const body = await text(ctx.req);
  const claims = Object.fromEntries(new URLSearchParams(new URLSearchParams(body).get("login")));
  accounts.set(claims.sub, { ...claims, email_verified: !("unverified" in claims) });

  const { params } = await provider.interactionDetails(ctx.req, ctx.res);
  const grant = new provider.Grant({ accountId: claims.sub, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const result = claims.sub
    ? { login: { accountId: claims.sub }, consent: { grantId: await grant.save() } }
    : { error: "access_denied" };
  ctx.redirect(await provider.interactionResult(ctx.req, ctx.res, result));
});

provider.listen(port, "127.0.0.1");
