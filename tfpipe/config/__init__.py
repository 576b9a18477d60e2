"""The options that several commands, or all fields and transforms of a build, share."""
