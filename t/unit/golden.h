/*
 * Records as format version 1 stores them, written out from its description.
 * Every later release must read these bytes: never change them.
 */

#ifndef _GOLDEN_H_INCLUDED_
#define _GOLDEN_H_INCLUDED_


/* clang-format off */

/* tags and lengths are octal, which stops at three digits */

#define GOLDEN_INPUT                                                           \
    "\021"                                                                     \
    "\001\001\010"                            /* in OmniRoute's dialect */     \
    "\003\006\000\250\332\166\233\001"        /* at 2026-01-01T00:00:00Z */    \
    "\004\006\340\073\337\166\233\001"        /* for five minutes */           \
    "\020\015{\"model\":\"m\"}"                                                \
    "\021\002u1" "\022\002d1"                 /* unique, digest */             \
    "\006\000"                                /* a message of the user */      \
    "\040\002m1" "\041\006system" "\042\007{\"a\":1}"                          \
    "\043\005[\"e\"]" "\044\005[\"r\"]"       /* extensions, references */     \
    "\120\005Hello"                                                            \
    "\121\004AAEC" "\060\011image/png" "\061\005a.png" "\062\007{\"b\":2}"     \
    "\122\020http://a.example"                                                 \
    "\123\005[1,2]"                                                            \
    "\000"

#define GOLDEN_WORKING                                                         \
    "\022" "\002\001\001" "\003\006\001\250\332\166\233\001" "\000"

#define GOLDEN_CHUNK                                                           \
    "\023" "\020\007{\"x\":1}"                                                 \
    "\023\003out" "\024\004Name" "\025\005About" "\026\007{\"c\":3}"           \
    "\027\005[\"f\"]" "\120\003Hi,"                                            \
    "\000"

#define GOLDEN_LAST_CHUNK                                                      \
    "\023" "\001\001\003" "\023\003out" "\120\004 you" "\000"

#define GOLDEN_COMPLETED                                                       \
    "\022" "\001\001\004" "\002\001\004" "\003\006\002\250\332\166\233\001"    \
    "\020\007{\"y\":2}"                                                        \
    "\006\001\001" "\040\002m2" "\120\004Done"                                 \
    "\000"

#define GOLDEN_LOG                                                             \
    GOLDEN_INPUT GOLDEN_WORKING GOLDEN_CHUNK GOLDEN_LAST_CHUNK GOLDEN_COMPLETED

#define GOLDEN_HOOK                                                            \
    "\037" "\005\001\012" "\100\002h1" "\101\020http://a.example"              \
    "\102\005token" "\103\011[\"Basic\"]" "\104\006secret"                     \
    "\000"

/* clang-format on */


#endif /* _GOLDEN_H_INCLUDED_ */
