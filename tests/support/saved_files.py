"""Build saved files that have valid checksums and invalid content."""

from adframe._storage.archive import Archive, write_archive


def rewrite_archive(path, key, change):
    """Apply `change` to the array or top-level content named `key`. None deletes it."""
    archive = Archive.open(path)
    content, arrays = archive.content, dict(archive)
    mapping = arrays if key in arrays else content
    if change is None:
        del mapping[key]
    else:
        mapping[key] = change(mapping[key])
    write_archive(path, content, arrays)
