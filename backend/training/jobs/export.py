"""The process that builds one export and, if asked, uploads it to the Hub.

Run as `python -m rollboard.backend.training.jobs.export FOLDER`.
"""

import shutil
import sys
import traceback
from pathlib import Path

from rollboard.backend.core.errors import RollboardError
from rollboard.backend.core.secrets import make_redactor
from rollboard.backend.core.text import valid_utf8
from rollboard.backend.integrations.export.folder import ExportFolder, ExportOrder
from rollboard.backend.schemas.exports import Export
from rollboard.backend.training.jobs.process import prepare_process

_CAUSE_CHARACTERS = 1000


def _build(export_folder: ExportFolder, export: Export, order: ExportOrder) -> None:
    from rollboard.backend.training.models.exporting import write_export  # An upload alone needs no torch.

    shutil.rmtree(export_folder.scratch, ignore_errors=True)
    try:
        built = write_export(order, export.kind, export_folder.scratch)
        if export_folder.folder.exists():
            export_folder.folder.rename(export_folder.scratch / "replaced")
        built.rename(export_folder.folder)
    finally:
        shutil.rmtree(export_folder.scratch, ignore_errors=True)
    export.files = export_folder.files()


def main(export_folder: ExportFolder) -> None:
    """Carry out the folder's order, and record the result there. Files that are built already are reused."""
    prepare_process()
    export, order = (
        export_folder.read_state(),
        ExportOrder.model_validate_json(export_folder.order.read_bytes()),
    )
    assert export is not None
    token = None
    try:
        from rollboard.backend.integrations.export import hub

        token = hub.get_token()
        if not export.files:
            _build(export_folder, export, order)
        if export.hub is not None:
            export.status = "uploading"
            export_folder.write_state(export)
            card = order.find_card(export_folder.folder) or order.cards[0]
            export.url, export.public = hub.upload(export, export.hub, card.hub_text, token)
        export.status = "ready"
    except Exception as error:  # noqa: BLE001 - whatever stops an export is for the user to read.
        print(make_redactor([token])(traceback.format_exc()), file=sys.stderr)
        cause = str(error) if isinstance(error, RollboardError) else f"{type(error).__name__}: {error}"
        cause = valid_utf8(make_redactor([token])(cause)[:_CAUSE_CHARACTERS])
        what = "The files are ready, but the upload failed." if export.files else "The export failed."
        export.status, export.error = "failed", f"{what} {cause}"
    export_folder.write_state(export)


if __name__ == "__main__":
    main(ExportFolder(Path(sys.argv[1])))
