/*
 * Preloaded into nginx beside the ASan runtime.  nginx forgets the PCRE2
 * context of each configuration that has a regular expression, and a
 * suppression cannot name it: nginx's binary has no frame pointers.
 */

#define _GNU_SOURCE

#include <dlfcn.h>
#include <sanitizer/lsan_interface.h>


void *
pcre2_compile_context_create_8(void *general)
{
    void *context, *(*create)(void *);

    create = dlsym(RTLD_NEXT, __func__);

    context = create(general);
    __lsan_ignore_object(context);

    return context;
}
