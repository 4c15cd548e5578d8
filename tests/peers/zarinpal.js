// Makes one call with Zarinpal's Node SDK, and prints the answer.
// Usage: node zarinpal.js SETTINGS_JSON RESOURCE METHOD DATA_JSON
const net = require("node:net");
const { ZarinPal } = require("zarinpal-node-sdk");

const connect = net.Socket.prototype.connect;
net.Socket.prototype.connect = function (...args) {
  const { host } = args.flat()[0];
  if (host !== "127.0.0.1") throw new Error(`Refused to leave loopback for ${host}`);
  return connect.apply(this, args);
};

const [settingsJson, resource, method, dataJson] = process.argv.slice(2);
const settings = JSON.parse(settingsJson);
const sdk = new ZarinPal({
  merchantId: settings.ZARINPAL_MERCHANT_ID,
  accessToken: settings.ZARINPAL_ACCESS_TOKEN,
});
sdk.baseURL = sdk.httpClient.defaults.baseURL = settings.ZARINPAL_URL;
sdk.graphqlClient.defaults.baseURL = settings.ZARINPAL_GRAPHQL_URL;

sdk[resource][method](JSON.parse(dataJson)).then((answer) => console.log(JSON.stringify(answer)));
