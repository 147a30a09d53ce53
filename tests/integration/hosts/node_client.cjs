// Usage: node node_client.cjs DATABASE QUERY...
// Runs the queries concurrently and prints their rows as JSON. None uses the connection that loaded the extension.
const { DuckDBInstance } = require("@duckdb/node-api");

async function runQuery(instance, query) {
  const connection = await instance.connect();
  await connection.run("SET search_path = 'main,duckdb_cluster.main'");
  const rows = (await connection.runAndReadAll(query)).getRows();
  connection.closeSync();
  return rows.map((row) => row.map(String));
}

async function main(databasePath, ...queries) {
  const instance = await DuckDBInstance.create(databasePath, { allow_unsigned_extensions: "true" });
  const setupConnection = await instance.connect();
  await setupConnection.run("LOAD cluster");
  setupConnection.closeSync();

  const results = await Promise.all(queries.map((query) => runQuery(instance, query)));
  instance.closeSync();
  console.log(JSON.stringify(results));
}

main(...process.argv.slice(2));
