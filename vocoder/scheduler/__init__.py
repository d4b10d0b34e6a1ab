"""The only thing that drives an engine. It shares one among any number of calls and threads.

The core never blocks. A caller pushes frames into an `utterance`, and submits that as part of a call. One thread gives
the utterances `slots` and runs them in `rounds`, whose length `pace` chooses, and calls back when there is audio to
read. The two sides meet only in queues, so neither a slow caller nor an interrupted one can leave the other side
waiting on a lock. `engine`, `batch` and `stream` are the ways of waiting for it.
"""
