//! CronFederatedHPA, through a crash of the hub.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{aimed, count, deployment};
use crate::harness::scene::*;
use crate::harness::*;

fn history(timetable: &Value) -> &Value {
    &timetable["status"]["executionHistories"][0]
}

#[test]
fn a_firing_that_falls_in_an_outage_is_made_up_once_in_its_own_zone() {
    let mut hub = Hub::start();
    let web = hub.create(&deployment("web"));
    let due = Timestamp::from_second(Timestamp::now().as_second() + 3).unwrap();
    let schedule = (due + SignedDuration::from_mins(5 * 60 + 45)).strftime("%-S %-M %-H * * *").to_string();
    let rule = json!({"name": "rush", "schedule": schedule, "timeZone": "Asia/Kathmandu", "targetReplicas": 7});
    let timetable = hub.create(&aimed("CronFederatedHPA", &web, json!({"rules": [rule]})));
    arrives(&hub, &timetable, |it| history(it)["nextExecutionTime"] == json!(due));
    hub.process.kill();
    eventually("its time has passed", || Timestamp::now() > due);

    hub.restart();
    let fired = arrives(&hub, &timetable, |it| history(it)["successfulExecutions"][0]["scheduleTime"] == json!(due));
    assert_eq!(history(&fired)["nextExecutionTime"], json!(due + SignedDuration::from_hours(24)));
    assert_eq!(count(&hub, &web), 7);
    hub.patch(&path_of(&web), &json!({"spec": {"replicas": 2}}));
    hub.restart();
    hub.holds("it fires once", || count(&hub, &web) == 2 && hub.get(&path_of(&timetable)).as_ref() == Some(&fired));
}

#[test]
fn a_rule_sets_an_autoscalers_bounds_until_it_is_suspended() {
    let hub = Hub::start();
    let autoscaler = aimed("FederatedHPA", &deployment("web"), json!({"maxReplicas": 1}));
    let rule = json!({"name": "up", "schedule": "* * * * * *", "targetMinReplicas": 2, "targetMaxReplicas": 100});
    let timetable = hub.create(&aimed("CronFederatedHPA", &autoscaler, json!({"rules": [rule]})));
    arrives(&hub, &timetable, |it| history(it)["failedExecutions"][0]["message"].to_string().contains("not found"));
    hub.create(&autoscaler);
    arrives(&hub, &autoscaler, |it| it["spec"]["minReplicas"] == 2 && it["spec"]["maxReplicas"] == 100);

    hub.patch(&path_of(&timetable), &json!({"spec": {"rules": [merged(rule, json!({"suspend": true}))]}}));
    arrives(&hub, &timetable, |it| history(it)["nextExecutionTime"].is_null());
    hub.patch(&path_of(&autoscaler), &json!({"spec": {"minReplicas": 1}}));
    hub.holds("it is suspended", || hub.get(&path_of(&autoscaler)).unwrap()["spec"]["minReplicas"] == 1);
}
