/*
 * Linked into the ASan build only.  An exiting nginx destroys its cycle's pool
 * and so loses track of its connection tables and TLS sessions, which would
 * drown our own leaks.  This runs the leak check just before that happens.
 */

#include <ngx_config.h>
#include <ngx_core.h>

#include <sanitizer/lsan_interface.h>


extern ngx_module_t ngx_http_a2a_module;

static ngx_module_t leak_check_original;


static void
leak_check_exit_process(ngx_cycle_t *cycle)
{
    if (leak_check_original.exit_process) {
        leak_check_original.exit_process(cycle);
    }

    __lsan_do_leak_check();
}


static void
leak_check_exit_master(ngx_cycle_t *cycle)
{
    if (leak_check_original.exit_master) {
        leak_check_original.exit_master(cycle);
    }

    __lsan_do_leak_check();
}


__attribute__((constructor)) static void
leak_check_install(void)
{
    leak_check_original = ngx_http_a2a_module;

    ngx_http_a2a_module.exit_process = leak_check_exit_process;
    ngx_http_a2a_module.exit_master = leak_check_exit_master;
}
