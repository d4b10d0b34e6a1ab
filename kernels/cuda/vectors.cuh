// A group is the up to GROUP tasks that are computed together. These are its vectors in shared memory, and the lanes
// that an mma gives each of its tasks to.
#pragma once
#include "launch.cuh"

DEVICE int input_task() { return lane_index() / 4; }
DEVICE int output_task(int which) { return lane_index() % 4 * 2 + which; }
DEVICE int output_word(int tile) { return tile * 8 + lane_index() / 4; }

// One group's visit to a block, for one step.
struct Turn {
  int t, group;
  int first, width;  // its tasks
  u32 tag;           // no other step has the same
  int reads;         // whether this lane's input task exists
  int writes;        // how many of its two output tasks do
};

// WORDS words for each task of a group, in shared memory. The gaps keep both access patterns off each other's banks.
template <int WORDS> struct alignas(16) Vectors {
  static constexpr int PITCH = (WORDS + 15) / 32 * 32 + 16;
  u32 words[GROUP * PITCH + 32];

  DEVICE u32* operator[](int task) { return words + task * PITCH + task / 2 * 8; }

  // Where this lane begins to read, and where it writes a word of its first output task; its second is PITCH later.
  DEVICE const uint4* input() { return settled((const uint4*)(*this)[input_task()] + lane_index() % 4); }
  DEVICE u32* output(int word) { return settled((*this)[output_task(0)] + word); }
};
