"""Read other tools' training logs, evaluation tables and recipes. Nothing here touches the store.

The path from a file to a run starts at `reading.read_runs`:

1. `sources.open_source` tells the format from the content, and gives the file as plain rows. A trainer's
   output folder arrives as a zip file, from which `output_folders` picks the files to read.
2. The first rows decide what they are: a log (`logs`, with `log_columns`), an evaluation table (`tables`),
   or TRL's saved replies (`completions`).
3. That reader returns `ParsedRun`s, which `server.archives.importing` stores.

To add a log format, detect it in `open_source` and return a `Source` that yields its rows; the rest is
shared. A trainer's own printed line goes in `trainer_lines`, a quirk of its rows in `trainer_rows`, and its
names for metrics in `trainer_names`. A plain synonym goes in `integrations.metric_names`, and a name for a
step, a run or a table's column in `names`. `recipes` stands apart: it turns a config into settings for a run.
"""
