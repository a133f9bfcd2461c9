"""The one reader: every file, table and frame comes in through here."""
