"""The two verbs, sum and map, and all that running them takes."""
