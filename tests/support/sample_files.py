"""Small files, written by other people's libraries."""

import base64
import io

from PIL import Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

SCAN = object()


def picture():
    return Image.linear_gradient("L")


def pdf(*pages, **options):
    """A page is a text, `SCAN`, or a list of (x, y, text)."""
    file = io.BytesIO()
    canvas = Canvas(file, **options)
    for page in pages:
        if page is SCAN:
            canvas.drawImage(ImageReader(picture()), 0, 0, 595, 842)
        else:
            for placed in [(72, 700, page)] if isinstance(page, str) else page:
                canvas.drawString(*placed)
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def saved(document, *arguments):
    file = io.BytesIO()
    document.save(file, *arguments)
    return file.getvalue()


def file_part(data, name="a.pdf"):
    url = f"data:application/pdf;base64,{base64.b64encode(data).decode()}"
    return {"type": "file", "file": {"filename": name, "file_data": url}}
