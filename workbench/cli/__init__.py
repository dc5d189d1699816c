"""The command line: arguments in, a core job run, a result printed."""
