"""An export whose files a test chooses, so that nothing has to be trained."""

from rollboard.backend.integrations.export.folder import ExportFolder
from rollboard.backend.schemas.exports import Export


def plant_export(home, run_id, files, kind="adapter"):
    """Write a finished export for a run, and return its folder.

    `files` maps each name to its bytes, or to the size of a file of zeros.
    """
    export_folder = ExportFolder(home.run_folder(run_id).exports / f"trained-{kind}")
    export_folder.folder.mkdir(parents=True)
    export_folder.private.mkdir()
    for name, content in files.items():
        with (export_folder.folder / name).open("wb") as file:
            file.truncate(content) if isinstance(content, int) else file.write(content)
    facts = {
        "name": export_folder.folder.name,
        "checkpoint": "trained",
        "step": 1,
        "kind": kind,
        "status": "ready",
    }
    export_folder.write_state(
        Export(run_id=run_id, folder=str(export_folder.folder), files=export_folder.files(), **facts)
    )
    return export_folder.folder
