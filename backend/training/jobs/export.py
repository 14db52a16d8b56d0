"""Build the export that was ordered there, and upload it.

Run as `python -m rollboard.backend.integrations.export FOLDER`.
"""

import shutil
import sys
import traceback
from pathlib import Path

from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.secrets import redactor
from rollboard.backend.integrations.export.folder import ExportFolder, ExportOrder
from rollboard.backend.schemas.exports import Export
from rollboard.backend.training.jobs.process import prepare_process

_CAUSE_CHARACTERS = 1000


def _build(place: ExportFolder, export: Export, order: ExportOrder) -> None:
    from rollboard.backend.training.models.exporting import write_export  # An upload alone needs no torch.

    shutil.rmtree(place.scratch, ignore_errors=True)
    try:
        built = write_export(order, export.kind, place.scratch)
        if place.folder.exists():
            place.folder.rename(place.scratch / "replaced")
        built.rename(place.folder)
    finally:
        shutil.rmtree(place.scratch, ignore_errors=True)
    export.files = place.files()


def main(place: ExportFolder) -> None:
    prepare_process()
    export, order = place.state(), ExportOrder.model_validate_json(place.order.read_bytes())
    assert export is not None
    token = None
    try:
        from rollboard.backend.integrations.export import hub

        token = hub.get_token()
        if not export.files:
            _build(place, export, order)
        if export.hub is not None:
            export.status = "uploading"
            place.report(export)
            card = order.card_in(place.folder) or order.cards[0]
            export.url, export.public = hub.upload(export, export.hub, card.hub_text, token)
        export.status = "ready"
    except Exception as error:  # noqa: BLE001 - whatever stops an export is for the user to read.
        print(redactor([token])(traceback.format_exc()), file=sys.stderr)
        cause = str(error) if isinstance(error, RollboardError) else f"{type(error).__name__}: {error}"
        cause = redactor([token])(cause)[:_CAUSE_CHARACTERS].encode(errors="replace").decode()
        what = "The files are ready, but the upload failed." if export.files else "The export failed."
        export.status, export.error = "failed", f"{what} {cause}"
    place.report(export)


if __name__ == "__main__":
    main(ExportFolder(Path(sys.argv[1])))
