#!/bin/sh
# The agent in tests/run.rs. It runs $SCRIPT, and then waits for its input to end.
eval "$SCRIPT"
cat >/dev/null
