// A real OpenID Connect provider on loopback: node provider.mjs PACKAGE_FOLDER PORT REDIRECT_URI…
// Its login form takes the account's claims, as in `sub=1&email=a@example.com`.
import { pathToFileURL } from "node:url";

const [folder, port, ...redirect_uris] = process.argv.slice(2);
const { default: Provider } = await import(pathToFileURL(`${folder}/lib/index.js`));

const page = (action) =>
  `<!doctype html><title>Provider</title><form method="post" action="${action}">` +
  `<input name="login" aria-label="Login"><button>Continue</button></form>`;
const accounts = new Map();

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [
    { client_id: "askonce", client_secret: "provider-secret", redirect_uris },
    { client_id: "public", token_endpoint_auth_method: "none", redirect_uris },
  ],
  pkce: { required: () => true },
  claims: { email: ["email", "email_verified"], profile: ["name"] },
  cookies: { keys: ["for tests only"] },
  features: { devInteractions: { enabled: false } },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => accounts.get(sub) }),
});

provider.use(async (ctx, next) => {
  if (!ctx.path.startsWith("/interaction/")) return next();
  if (ctx.method === "GET") {
    ctx.body = page(ctx.path);
    return;
  }
  let body = "";
  for await (const chunk of ctx.req) body += chunk;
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
