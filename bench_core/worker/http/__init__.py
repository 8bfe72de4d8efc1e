"""The timed stream: sockets, HTTP, events, and one response as it arrives."""
