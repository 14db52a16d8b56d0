"""Reading other tools' logs, tables and recipes. Nothing here touches the store."""
