/* Puts the file CONTRACTS in the note as it is, since `keyway embed` refuses faulty contracts.
 * PADDING zeros follow it. */
#pragma once

#ifndef PADDING
#define PADDING 0
#endif
#define QUOTE(text) #text
#define TEXT(macro) QUOTE(macro)

__asm__(".pushsection .note.keyway, \"a\", %note\n"
        ".balign 4\n"
        ".long 7, note_end - note_start, 1\n"
        ".asciz \"Keyway\"\n"
        ".balign 4\n"
        "note_start: .incbin \"" CONTRACTS "\"\n"
        ".fill " TEXT(PADDING) "\n"
        "note_end: .balign 4\n"
        ".popsection\n"
        ".pushsection .data\n"
        ".balign 8\n"
        ".globl kw_contracts\n"
        ".hidden kw_contracts\n"
        "kw_contracts: .quad note_start, note_end - note_start\n"
        ".popsection\n");
