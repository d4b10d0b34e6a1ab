"""Shares one engine among any number of calls and threads.

A caller's thread reads its mels and cuts them into segments (`batch`, `stream`). One thread a voice turns everybody's
segments into rounds of work for the engine (`rounds`), whose length `pace` chooses, and wakes a stream's reader when
its `player` needs more. The two sides meet only in queues, so neither a slow caller nor an interrupted one can leave
the other side waiting on a lock.
"""
