"""What the stages run on: runners, scratch files, the shuffle between tasks, and the output transaction."""
