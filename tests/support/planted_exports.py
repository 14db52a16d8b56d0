"""An export whose files a test chooses, so that nothing has to be trained."""

from rollboard.backend.integrations.export.folder import ExportFolder
from rollboard.backend.schemas.exports import Export


def plant_export(home, run_id, files, kind="adapter"):
    """A file is given as its content, or as the size of one that holds zeros. Returns the folder."""
    place = ExportFolder(home.run_folder(run_id).exports / f"trained-{kind}")
    place.folder.mkdir(parents=True)
    place.private.mkdir()
    for name, content in files.items():
        with (place.folder / name).open("wb") as file:
            file.truncate(content) if isinstance(content, int) else file.write(content)
    facts = {"name": place.folder.name, "checkpoint": "trained", "step": 1, "kind": kind, "status": "ready"}
    place.report(Export(run_id=run_id, folder=str(place.folder), files=place.files(), **facts))
    return place.folder
