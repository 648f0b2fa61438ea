from pathlib import Path


def download(part):
    """The file name and the bytes that the first Download link in this part of a page gives."""
    with part.page.expect_download() as started:
        part.get_by_role("link", name="Download").first.click()
    return started.value.suggested_filename, Path(started.value.path()).read_bytes()
