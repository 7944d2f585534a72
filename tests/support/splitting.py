"""Writes a GGUF again in parts, as llama-gguf-split does."""

import gguf


def write_split(path, folder, name="tiny-Q8_0"):
    """The paths of its two parts."""
    reader = gguf.GGUFReader(path)
    fields = {key: field for key, field in reader.fields.items() if not key.startswith("GGUF.")}
    architecture = fields.pop("general.architecture").contents()
    half = len(reader.tensors) // 2 + 1
    writer = gguf.GGUFWriter(folder / f"{name}.gguf", architecture, split_max_tensors=half)
    for key, field in fields.items():
        writer.add_key_value(key, field.contents(), field.types[0], field.types[-1])
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return sorted(folder.glob(f"{name}-*-of-*.gguf"))
