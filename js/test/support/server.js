import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { extname, join } from "node:path";

const TYPES = { ".html": "text/html", ".js": "text/javascript", ".json": "application/json" };

/** Serves a folder on a free loopback port, and `aliases`, files or handlers, at their own paths. */
export async function serve(folder, aliases = {}) {
  const server = createServer(async (request, response) => {
    const { pathname } = new URL(request.url, "http://localhost");
    if (typeof aliases[pathname] === "function") return aliases[pathname](request, response);
    try {
      const contents = await readFile(aliases[pathname] ?? join(folder, pathname));
      response.writeHead(200, { "content-type": TYPES[extname(pathname)] }).end(contents);
    } catch {
      response.writeHead(404).end();
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    close() {
      server.close();
      server.closeAllConnections();
    },
  };
}
