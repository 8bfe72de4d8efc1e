"""What is sent: synthetic prompts, users' files, traces and graded tasks."""
