// Drives the gateway with the official TypeScript client, and prints what it saw.
import { execFileSync } from "node:child_process";
import { Client } from "@modelcontextprotocol/client";
import { SkillsClient } from "@modelcontextprotocol/client/ext/skills";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [python, mode] = process.argv.slice(2);
let onChanged;
const changed = new Promise((resolve, reject) => {
  onChanged = (error, tools) => (error ? reject(error) : resolve(tools));
});
const client = new Client(
  { name: "test", version: "1" },
  { versionNegotiation: { mode }, listChanged: { tools: { onChanged } } },
);
await client.connect(
  new StdioClientTransport({ command: python, args: ["-m", "skillcell", "serve"], env: process.env }),
);
const call = (tool, values) => client.callTool({ name: `untrusted__kit__${tool}`, arguments: values });
const seen = {
  version: client.getNegotiatedProtocolVersion(),
  tools: (await client.listTools()).tools.map((tool) => tool.name),
  huge: await call("repeat", { code: 97, times: 12_000_000 }),
  echo: await call("echo", { value: "é" }),
};

const skills = new SkillsClient(client);
const [entry] = (await skills.list()).skills;
seen.files = [];
for (const path of ["SKILL.md", "more.md"]) {
  const { text, verified } = await skills.read(entry, path);
  seen.files.push({ text, verified });
}

execFileSync(python, ["-m", "skillcell", "revoke", "kit"]);
seen.toolsAfterRevoking = (await changed).map((tool) => tool.name);
await client.close();
console.log(JSON.stringify(seen));
