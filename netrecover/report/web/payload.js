// Reads the data that payload.py packs into the page.

const TYPES = {
  uint8: Uint8Array,
  int32: Int32Array,
  float32: Float32Array,
  float64: Float64Array,
}

export async function unpack(id) {
  const text = atob(document.getElementById(id).textContent)
  const packed = new Uint8Array(text.length)
  for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at)
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"))
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer())
  const end = bytes.indexOf(0)
  const arrays = bytes.subarray(end + 1)
  const json = new TextDecoder().decode(bytes.subarray(0, end))
  if (!arrays.length) return JSON.parse(json)
  return JSON.parse(json, (_, value) => (value?.$array ? unshuffle(arrays, value) : value))
}

/** An array that was stored as all its first bytes, then all its second bytes, and so on. */
function unshuffle(arrays, { $array, offset, length }) {
  const values = new TYPES[$array](length)
  const bytes = new Uint8Array(values.buffer)
  const width = values.BYTES_PER_ELEMENT
  for (let plane = 0; plane < width; plane++) {
    const start = offset + plane * length
    for (let at = 0; at < length; at++) bytes[at * width + plane] = arrays[start + at]
  }
  return values
}

/** The entries of one row of a sparse matrix in compressed rows: its `indices` or its `data`. */
export function sparseRow(matrix, row, part = "indices") {
  return matrix[part].subarray(matrix.starts[row], matrix.starts[row + 1])
}
