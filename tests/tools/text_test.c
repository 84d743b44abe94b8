/* Settings as people type them, and text that has been cut. */
#include <stdio.h>

#include "runtime/base/settings.h"
#include "runtime/base/support.h"
#include "tests/harness/programs.h"

Test(settings, lose_the_space_and_quotes_around_them) {
  const char *const forms[] = {"12", " 12", "12\r", "\"12\"", "'12'\r\n", "\t12 "};
  for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
    setenv("WEFT_MAX_BLOCKS", forms[i], 1);
    cr_expect_str_eq(weft_setting("WEFT_MAX_BLOCKS"), "12");
  }
  setenv("WEFT_MAX_BLOCKS", "\"\"\r", 1);
  cr_expect_null(weft_setting("WEFT_MAX_BLOCKS"));
  setenv("WEFT_MAX_BLOCKS", "\"1 2'", 1);
  cr_expect_str_eq(weft_setting("WEFT_MAX_BLOCKS"), "\"1 2'");
}

Test(settings, refuse_what_is_no_number) {
  const char *const forms[] = {"1K", "1.5", "1e3", "1,000", "1 000", "-1", "0x10", "18446744073709551617", "true"};
  for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
    setenv("WEFT_CPU_SEED", forms[i], 1);
    cr_expect_eq(weft_setting_number("WEFT_CPU_SEED", 0, INT64_MAX, &(int64_t){0}), WEFT_INVALID, "%s", forms[i]);
  }
}

Test(settings, are_all_known) {
  SHELL(0, "sed 's/$/=1/' tests/interface/settings.txt");
  SAYS("WEFT_LOG=1");
  for (char *rest = output, *entry; *(entry = strsep(&rest, "\n"));)
    cr_expect(!weft_setting_is_unknown(entry, &(weft_unknown_setting){0}), "list %s in runtime/base/settings.c", entry);
}

Test(settings, that_are_misspelt_get_the_nearest_name) {
  const char *const cases[][2] = {{"WEFT_TIMEOUT=1", "WEFT_TIMEOUT_MS?"},
                                  {"WEFT_LOG_LEVEL=1", "WEFT_LOG?"},
                                  {"weft_log=1", "WEFT_LOG?"},
                                  {"WEFT_TARCE=1", "WEFT_TRACE?"},
                                  {"WEFT_IFNAME=1", "WEFT_SOCKET_IFNAME?"},
                                  {"WEFT_HOME=1", "docs/settings.md"},
                                  {"WEFT_NETWORK_PEER=1", "NETWORK_PEERS?"},
                                  {"WEFT_=1", "docs/settings.md"}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    weft_unknown_setting unknown;
    cr_assert(weft_setting_is_unknown(cases[i][0], &unknown), "%s", cases[i][0]);
    cr_expect(strstr(unknown.remedy, cases[i][1]), "%s: %s", cases[i][0], unknown.remedy);
  }
}

Test(settings, that_are_misspelt_are_logged_by_default) {
  SHELL(0, "WEFT_TIMEOUT=5 WEFT_HOME=/ WEFT_LOG_DIR=/ WEFT_DATA=/ examples/swap 2>&1 | grep WEFT_ | cut -d' ' -f4-");
  cr_expect_str_eq(output, "WEFT_TIMEOUT is no setting of weft's, and has no effect; did you mean WEFT_TIMEOUT_MS?\n");
}

Test(settings, that_are_misspelt_are_named_by_the_doctor_without_their_values) {
  SHELL(0,
        "WEFT_CPU_WARP_SIZE=4 WEFT_HOME=/ tools/weft run -n 2 sh -c 'test $WEFT_RANK = 1 && export WEFT_SECERT=hidden; "
        "exec tools/weft doctor --bytes 4K'");
  SAYS("warning  settings       rank 1: WEFT_SECERT is no setting");
  SAYS("-> did you mean WEFT_SECRET?");
  SAYS("WEFT_HOME is no setting");
  cr_expect(!strstr(output, "hidden"), "%s", output);
}

Test(text, is_mended_into_utf_8) {
  const char *const cases[][2] = {{"é€😀", "é€😀"},        {"a\xc3", "a"},          {"a\xf0\x9f\x98", "a"},
                                  {"caf\xe9 x", "caf? x"}, {"\xed\xa0\x80", "???"}, {"\xc0\x80z", "??z"}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    char text[32], json[32], wanted[32];
    snprintf(text, sizeof text, "%s", cases[i][0]);
    FILE *out = fmemopen(json, sizeof json, "w");
    cr_assert(out);
    weft_json_text(out, text);
    fclose(out);
    snprintf(wanted, sizeof wanted, "\"%s\"", cases[i][1]);
    cr_expect_str_eq(json, wanted);
    cr_expect_eq(weft_text_mend(text), strlen(cases[i][1]));
    cr_expect_str_eq(text, cases[i][1]);
  }
}

Test(text, of_a_long_error_is_cut_between_characters) {
  weft_set_last_error("%*séééé", WEFT_MESSAGE_BYTES - 7, "");
  cr_expect_str_eq(weft_last_error() + WEFT_MESSAGE_BYTES - 7, "é...");
}
