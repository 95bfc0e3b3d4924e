/** The WebAssembly module, gzipped and in base64. */
declare module "normkit:wasm" {
  const contents: string;
  export default contents;
}

declare module "*.glsl" {
  const source: string;
  export default source;
}
