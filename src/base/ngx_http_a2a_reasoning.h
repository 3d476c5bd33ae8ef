
/* Where servers of OpenAI's chat API put a model's reasoning in a message. */


#ifndef _NGX_HTTP_A2A_REASONING_H_INCLUDED_
#define _NGX_HTTP_A2A_REASONING_H_INCLUDED_


#define NGX_HTTP_A2A_REASONING_MEMBERS                                         \
    "reasoning_content", "reasoning", "reasoning_details", "thinking_blocks",  \
        "extra_content"


#endif /* _NGX_HTTP_A2A_REASONING_H_INCLUDED_ */
