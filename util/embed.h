#pragma once

// Puts a file into the program, with a zero byte after it.
#define BRICKCACHE_EMBED(name, path)                                                               \
  asm(".pushsection .rodata\n.balign 16\n" #name ":\n.incbin \"" path "\"\n.byte 0\n.popsection"); \
  extern "C" const char name[]  // NOLINT(modernize-avoid-c-arrays,bugprone-macro-parentheses)
