"""The only thing that drives a backend. It shares one among any number of calls and threads.

The core never blocks. A caller pushes frames into an `utterance`, and submits that as part of a call. One thread gives
the utterances' segments `slots` and runs them in `rounds`, whose length `pace` chooses. It writes their audio where the
caller said, and wakes the call when there is enough. The two sides share no lock, so neither a slow caller nor an
interrupted one can hold up the other side. `engine`, `batch`, `stream` and `astream` are the ways of waiting.

Python runs when an utterance begins, gets frames or wakes its caller. All else is done to the whole `table` at once.
"""
